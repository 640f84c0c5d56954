#!/usr/bin/env bash
# usage: paraphrase_table5.sh CORPUS RUNS [fairseq-train options]
# The systems of Table 5 of Effendi et al. (2020), step by step, for a corpus with a paraphrase set. The options
# go to the translators, and those in GATE_OPTIONS to the gate. paraphrase_table5.toml adds the control.
source "$(dirname "$0")/../common.sh"
need 2 "$@"
corpus=$1 runs=$2

# fit NAME OPTION...: one run, keeping the checkpoint with the lowest validation loss.
fit() {
    mkdir -p "$runs/$1"
    fairseq-train "$corpus/bin" --user-dir fairseq_emmt --save-dir "$runs/$1/checkpoints" --no-epoch-checkpoints \
        --log-format simple "${@:2}" | tee -a "$runs/$1/train.log" >&2
}

recipe paraphrase
experts= seed=0
for system in original deletion insertion reordering substitution; do
    fit "$system" "${OPTIONS[@]}" --system "$system" --seed $((++seed)) "${@:3}"
    experts+=${experts:+:}$runs/$system/checkpoints/checkpoint_best.pt
done
fit combine-all "${OPTIONS[@]}" --system combine-all "${@:3}"
fit multi-source "${OPTIONS[@]}" --system multi-source --arch multi_source_lstm "${@:3}"

recipe paraphrase_gate
fit mixture "${OPTIONS[@]}" --experts "$experts" ${GATE_OPTIONS:-}

recipe paraphrase --decode
for system in original combine-all multi-source mixture; do
    score_test_sets "$corpus" "$runs/$system" "${OPTIONS[@]}"
done
# fairseq's own ensemble is the uniform one.
score_test_sets "$corpus" "$runs/uniform" "${OPTIONS[@]}" --path "$experts"
