#!/usr/bin/env bash
# usage: own_data.sh TABLE SOURCE TARGET IMAGES WORK [fairseq-train options]
# From a TSV or CSV table of raw captions, whose header names the languages SOURCE and TARGET and the column
# `image`, to validation BLEU. A row with no image is welcome.
# A tenth of the pairs, up to 500, are held out for validation; HOLDOUT sets another number.
source "$(dirname "$0")/common.sh"
need 5 "$@"
corpus=$5/corpus rows=$(wc -l < "$1")
holdout=${HOLDOUT:-$((rows < 5000 ? rows / 10 + 1 : 500))}

emmt prepare "$corpus" -s "$2" -t "$3" --train "$1" --holdout "$holdout"
emmt ground "$corpus" --images "$4" --splits train
emmt show "$corpus" --images "$4" -o "$5/boxes.html"
emmt extract "$corpus" --images "$4" --entities detected
"$EXAMPLES/emmt/quick.sh" "$corpus" "$5/quick" "${@:6}"
