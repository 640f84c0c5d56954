#!/usr/bin/env bash
# usage: own_boxes.sh TABLE SOURCE TARGET IMAGES WORK [fairseq-train options]
# From one table with no header, laid out as Hindi Visual Genome is, to validation BLEU. No detector runs.
# A row is an image's id, a box in pixels (x, y, width, height) and the two captions. FIELDS names other columns.
# HOLDOUT sets the number of pairs for validation (default: 1000).
source "$(dirname "$0")/../common.sh"
need 5 "$@"
corpus=$5/corpus fields=${FIELDS:-image,x,y,width,height,$2,$3}

emmt prepare "$corpus" -s "$2" -t "$3" --train "$1" --columns "$fields" --holdout "${HOLDOUT:-1000}"
emmt ground "$corpus" --boxes "$1" --images "$4" --splits train
emmt show "$corpus" --images "$4" -o "$5/boxes.html"
emmt extract "$corpus" --images "$4" --entities imported --splits train
train_and_score quick "$corpus" "$5/quick" "${@:6}"
