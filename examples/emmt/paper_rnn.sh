#!/usr/bin/env bash
# usage: paper_rnn.sh CORPUS RUN [fairseq-train options]
# The recurrent settings of Huang et al. (2021). The rate halves after the ninth epoch and each later one.
source "$(dirname "$0")/../common.sh"
need 2 "$@"

train_and_score paper_rnn "$@"
