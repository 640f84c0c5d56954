#!/usr/bin/env bash
# usage: own_features.sh CORPUS NPZ RUN [fairseq-train options]
# EMMT on another detector's vectors. NPZ is a folder with one .npz file an image; no image is opened.
# A phrase takes the region whose label is its noun. If the labels are numbers, LABELS is the file that names them.
source "$(dirname "$0")/../common.sh"
need 3 "$@"

emmt ground "$1" --no-boxes --splits train
emmt extract "$1" --import "$2" --entities phrases --splits train ${LABELS:+--labels "$LABELS"}
train_and_score quick "$1" "$3" --features matched "${@:4}"
