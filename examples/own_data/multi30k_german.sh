#!/usr/bin/env bash
# usage: multi30k_german.sh MULTI30K WORK [fairseq-train options]
# German to English, with the phrases of spaCy's German pipeline. Entity words are masked, so no image is needed.
# With IMAGES=DIR they are replaced by detected objects; DETECTOR names a detector that reads German.
source "$(dirname "$0")/../common.sh"
need 2 "$@"
corpus=$2/corpus

emmt install-pipeline de_core_news_sm
emmt prepare "$corpus" -s de -t en --multi30k "$1"
if [[ -n ${IMAGES:-} ]]; then
    emmt ground "$corpus" --images "$IMAGES" ${DETECTOR:+--model "$DETECTOR"} --allow-missing-images
    emmt extract "$corpus" --images "$IMAGES" --entities detected --allow-missing-images
    train_and_score quick "$corpus" "$2/quick-detected" --entities detected "${@:3}"
else
    emmt ground "$corpus" --no-boxes
    train_and_score quick "$corpus" "$2/quick-masked" --entities phrases --filler mlm "${@:3}"
fi
