#!/usr/bin/env bash
# usage: own_model.sh CHECKPOINT BINARIES SOURCE TARGET IMAGE_LIST IMAGES WORK [fairseq-train options]
# Goes on training a stock fairseq Transformer, now with EMMT. BINARIES is the folder that it was trained on, and
# line n of IMAGE_LIST names the image of training pair n. Give the model's sizes as options; without them, the
# refusal lists them. BOXES names a table of your own boxes, in place of the detector's.
source "$(dirname "$0")/../common.sh"
need 7 "$@"
corpus=$7/corpus

emmt prepare "$corpus" -s "$3" -t "$4" --from-bin "$2" --image-list "train=$5"
emmt ground "$corpus" --images "$6" ${BOXES:+--boxes "$BOXES"} --splits train
emmt extract "$corpus" --images "$6" --splits train
# A tenth of the quick recipe's rate, since the translator has already learnt.
train_and_score quick "$corpus" "$7/emmt" --init-from "$1" --lr 0.0004 "${@:8}"
