#!/usr/bin/env bash
# usage: ablations.sh CORPUS RUNS SPLIT [fairseq-train options]
# Is it the images? Trains with the right objects, random objects, random words and a mask, and scores each
# model's translation and its reconstruction of SPLIT. FILLERS, SCHEME and RECIPE change the rows.
source "$(dirname "$0")/../common.sh"
need 3 "$@"
scheme=${SCHEME:-SR}
[[ $scheme == T ]] && side=target_lang || side=source_lang
lang=$(manifest "$1" $side)

for filler in ${FILLERS:-vo ro rw mlm}; do
    run=$2/$scheme-$filler
    "$EXAMPLES/emmt/${RECIPE:-paper_rnn}.sh" "$1" "$run" --scheme "$scheme" --filler "$filler" "${@:4}"
    decode "$1" "$run" "$3" "$lang" "$run/rebuild-$3.log" --task multimodal_reconstruction --scheme "$scheme"
    echo "$run: $3, rebuilt"
    emmt score "$run/rebuild-$3.log" --ref "$1/text/$3.$lang" --subset
done
