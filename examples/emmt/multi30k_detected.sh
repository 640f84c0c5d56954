#!/usr/bin/env bash
# usage: multi30k_detected.sh MULTI30K IMAGES WORK [fairseq-train options]
# The paper's main condition: spaCy's phrases, with boxes from a detector. Detection wants a GPU.
# RECIPE=paper_transformer or paper_rnn replaces the quick recipe.
source "$(dirname "$0")/../common.sh"
need 3 "$@"
corpus=$3/corpus recipe=${RECIPE:-quick}

emmt prepare "$corpus" -s en -t de --multi30k "$1"
emmt ground "$corpus" --images "$2" --allow-missing-images
emmt extract "$corpus" --images "$2" --entities detected --allow-missing-images
"$EXAMPLES/emmt/$recipe.sh" "$corpus" "$3/$recipe-detected" --entities detected "${@:4}"
