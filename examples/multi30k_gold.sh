#!/usr/bin/env bash
# usage: multi30k_gold.sh MULTI30K ENTITIES IMAGES WORK [fairseq-train options]
# From a checkout of multi30k/dataset, Flickr30K Entities and any share of the Flickr30K images to BLEU:
# word replacement, scheme SR, gold boxes. RECIPE=paper_transformer or paper_rnn replaces the quick recipe.
source "$(dirname "$0")/common.sh"
need 4 "$@"
corpus=$4/corpus recipe=${RECIPE:-quick}

emmt prepare "$corpus" -s en -t de --multi30k "$1"
emmt ground "$corpus" --flickr30k-entities "$2"
emmt extract "$corpus" --images "$3" --entities gold --allow-missing-images
"$EXAMPLES/emmt/$recipe.sh" "$corpus" "$4/$recipe-gold" --entities gold "${@:5}"
