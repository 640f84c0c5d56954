#!/usr/bin/env bash
# usage: multi30k_pivot.sh MULTI30K WORK SYSTEM SEED [OPTION...]
# Trains one system from Multi30K's independent descriptions, and scores both directions, lowercased and tokenised.
#   linked, shuffled            the descriptions with their own images, or with the German ones' images permuted
#   similar, similar-shuffled   each language has its own half of the photos in the folder PHOTOS
#   pairs-N, pairs-N-linked     N real pairs beside the descriptions, without and with their images
# IMAGES limits the number of images. SPLIT is val, or test_2016_flickr once every choice is made.
# Each OPTION goes to fairseq-train.
source "$(dirname "$0")/../common.sh"
need 4 "$@"
data=$2/$3/data run=$2/$3/seed$4 split=${SPLIT:-val}
tables=(${IMAGES:+--images "$IMAGES"}) given=()

case $3 in
    linked | shuffled) ;;
    similar | similar-shuffled)
        tables+=(--halves --photos "${PHOTOS:?name the folder of the photos}")
        given+=(--images "$PHOTOS" --allow-weak-links) ;;
    pairs-*)
        tables+=(--pairs "${3//[^0-9]/}")
        [[ $3 == *-linked ]] || tables+=(--unlinked)
        given+=("$data/pairs.csv") ;;
    *) need 4 ;;
esac
if [[ $3 == *shuffled ]]; then
    tables+=(--shuffled)
    given+=(--allow-weak-links)
fi

python3 "$EXAMPLES/pivot/multi30k_captions.py" "$1" "$data" "${tables[@]}"
mkdir -p "$run"
emmt train "${given[@]}" -s en -t de -o "$run/en-de" --untranslated "$data/en.csv" --untranslated-target "$data/de.csv" \
    --valid "$data/valid.csv" --options="--seed $4 ${*:5}" --json > "$run/outcome.json"

# score MODEL SOURCE TARGET
score() {
    gzip -dc "$CHECKOUT/raw/$split.$2.gz" | awk NF | emmt translate "$1" | python3 -c '
import sys
from fairseq_emmt.core.tokenizer import Tokenizer
moses = Tokenizer(sys.argv[1], {"tokenizer": "moses", "lowercase": True, "subwords": "none"})
print(*map(moses.tokenize, sys.stdin), sep="\n")' "$3" > "$run/$split.$3"
    echo "$run: $2 to $3"
    emmt score "$run/$split.$3" --ref "$CHECKOUT/tok/$split.lc.norm.tok.$3"
}
CHECKOUT=$1/data/task1
score "$run/en-de" en de
score "$run/en-de.reverse" de en
