#!/usr/bin/env bash
# usage: multi30k_students.sh MULTI30K PHOTOS WORK IMAGES
# The models of multi30k_students.toml. t5-small is tuned on 2,000 pairs, and teaches two students with the five English
# descriptions of so many IMAGES from the folder PHOTOS. For one of them, each photo chooses among its translations.
source "$(dirname "$0")/../common.sh"
need 4 "$@"
work=$3

python3 "$EXAMPLES/pivot/multi30k_captions.py" "$1" "$work" --photos "$2" --images "$4" --pairs 2000
pairs=("$work/pairs.csv" -s en -t de --valid "$work/valid.csv" --int8)
emmt train "${pairs[@]}" -o "$work/teacher" --pretrained google-t5/t5-small

taught=("${pairs[@]}" --teacher "$work/teacher" --untranslated "$work/en.csv")
emmt train "${taught[@]}" -o "$work/reranked" --rerank --images "$2" --allow-missing-images
emmt train "${taught[@]}" -o "$work/plain"
