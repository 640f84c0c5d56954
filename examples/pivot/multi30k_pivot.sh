#!/usr/bin/env bash
# usage: multi30k_pivot.sh MULTI30K WORK SYSTEM SEED [OPTION...]
# Trains one system from Multi30K's independent descriptions, and translates in both directions for multi30k_pivot.toml.
#   linked                      the descriptions with their own images, and the defaults of `emmt train`
#   quick                       the same, but each model draws 15,000 captions, as in the next three lines
#   shuffled                    the German descriptions' images are permuted
#   text-only                   no images: text_links.py links the descriptions
#   pairs-N, pairs-N-linked     N real pairs beside the descriptions, without and with their images
#   similar, similar-shuffled   each language has its own half of the photos in the folder PHOTOS; one epoch a model
# IMAGES limits the number of images. Each OPTION goes to fairseq-train.
source "$(dirname "$0")/../common.sh"
need 4 "$@"
data=$2/$3/data run=$2/$3/seed$4 options="--seed $4"
tables=(${IMAGES:+--images "$IMAGES"}) given=(--captions-per-model 15000)

case $3 in
    linked) given=() ;;
    quick | shuffled) ;;
    text-only) tables+=(--by-text) ;;
    similar | similar-shuffled)
        tables+=(--halves --photos "${PHOTOS:?name the folder of the photos}")
        given=(--images "$PHOTOS") options+=" --max-epoch 1" ;;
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

[[ -f $data/valid.csv ]] || python3 "$EXAMPLES/pivot/multi30k_captions.py" "$1" "$data" "${tables[@]}"
mkdir -p "$run"
emmt train "${given[@]}" -s en -t de -o "$run/en-de" --untranslated "$data/en.csv" --untranslated-target "$data/de.csv" \
    --valid "$data/valid.csv" --options="$options ${*:5}" --json > "$run/outcome.json"

for split in valid:val test2016:test_2016_flickr; do
    raw=$1/data/task1/raw/${split#*:}
    gzip -dc "$raw.en.gz" | awk NF | emmt translate "$run/en-de" > "$run/${split%:*}.de"
    gzip -dc "$raw.de.gz" | awk NF | emmt translate "$run/en-de.reverse" > "$run/${split%:*}.en"
done
