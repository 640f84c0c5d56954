"""EMMT (Huang, Zhang and Zong 2021): rebuilding a sentence from the objects that it names, as a second task."""
