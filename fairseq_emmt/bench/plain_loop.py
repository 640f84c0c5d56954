"""The loop that a user of transformers would write, on the batches that `fairseq-train` makes of the same options.

Run as a module, it logs as fairseq does, so that `emmt bench train` can time both.
"""

import json

import torch
from fairseq import options, tasks

from fairseq_emmt.pretrained.public import PublicModel, table_rows


def main() -> None:
    args = options.parse_args_and_arch(options.get_training_parser())
    task = tasks.setup_task(args)
    source, target = (task.corpus.language(lang)["pretrained"] for lang in task.languages)
    public = PublicModel.of(source, task.languages[1])
    device = "cpu" if args.cpu or not torch.cuda.is_available() else "cuda"
    model, ids, pad = public.weights().to(device).train(), public.tokenizer.convert_tokens_to_ids, task.src_dict.pad()
    optimizer, rows = (
        torch.optim.AdamW(model.parameters(), args.lr[0]),
        table_rows(model.config.vocab_size, public.special_rows),
    )

    def padded(batch: torch.Tensor, before: list[int], after: list[int], filler: int) -> torch.Tensor:
        sentences = [[*before, *(rows[token] for token in row if token != pad), *after] for row in batch.tolist()]
        return torch.nn.utils.rnn.pad_sequence([*map(torch.tensor, sentences)], True, filler).to(device)

    task.load_dataset("train")
    limits = {"max_tokens": args.max_tokens, "max_sentences": args.batch_size, "seed": args.seed}
    multiple = {"required_batch_size_multiple": args.required_batch_size_multiple}
    epochs, updates, tokens = task.get_batch_iterator(task.dataset("train"), **limits, **multiple), 0, 0
    while True:
        for batch in epochs.next_epoch_itr():
            inputs = padded(batch["net_input"]["src_tokens"], ids(source["before"]), ids(source["after"]), -1)
            labels = padded(batch["target"], ids(target["before"]), ids(target["after"]), -100)
            model(input_ids=inputs.clamp(min=0), attention_mask=inputs >= 0, labels=labels).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            updates, tokens = updates + 1, tokens + batch["ntokens"]
            if updates % args.log_interval == 0:
                print("| train_inner |", json.dumps({"num_updates": updates, "wpb": tokens / args.log_interval}))
                tokens = 0
            if updates == args.max_update:
                return


if __name__ == "__main__":
    main()
