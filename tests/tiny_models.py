"""Build models of the real classes that are small enough to make, and train, in seconds."""

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from ldlm_core.data.builtin import demo_corpus

START, PAD, END, UNKNOWN = "<s>", "<pad>", "</s>", "<unk>"
WIDTH = 48


def word_tokenizer(template):
    """Make a tokenizer with one token for each word of the demo corpus."""
    tokenizer = Tokenizer(models.WordLevel(unk_token=UNKNOWN))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    trainer = trainers.WordLevelTrainer(
        special_tokens=[START, PAD, END, UNKNOWN], show_progress=False
    )
    tokenizer.train_from_iterator(demo_corpus().train["text"], trainer)
    tokenizer.post_processor = processors.TemplateProcessing(
        template, special_tokens=[(START, 0), (END, 2)]
    )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token=START, pad_token=PAD, eos_token=END, unk_token=UNKNOWN
    )


def byte_tokenizer():
    """Make a byte-level BPE tokenizer, which spells any text and splits most words, as GPT-2's."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=400,
        special_tokens=[START, PAD, END],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(demo_corpus().train["text"][:200], trainer)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token=START, pad_token=PAD, eos_token=END
    )


def bart():
    """Train a BART to copy the demo corpus, as the real one copies English."""
    tokenizer = word_tokenizer(f"{START} $A {END}")
    sizes = {"layers": 2, "attention_heads": 2, "ffn_dim": 64}
    config = transformers.BartConfig(
        vocab_size=len(tokenizer),
        d_model=WIDTH,
        max_position_embeddings=80,
        dropout=0.0,
        init_std=0.1,
        **{f"{side}_{k}": v for side in ("encoder", "decoder") for k, v in sizes.items()},
    )
    model = transformers.BartForConditionalGeneration(config)
    return taught(model, tokenizer, demo_corpus().train["text"].tolist())


def writer():
    """Train a GPT-2 on the demo corpus, so that it knows its grammar."""
    tokenizer, no_dropout = (
        word_tokenizer("$A"),
        {f"{k}_pdrop": 0 for k in ("resid", "embd", "attn")},
    )
    sizes = {"n_embd": 32, "n_layer": 2, "n_head": 2, "n_positions": 128, "initializer_range": 0.1}
    config = transformers.GPT2Config(
        vocab_size=len(tokenizer), bos_token_id=0, eos_token_id=2, **sizes, **no_dropout
    )
    texts = [f"{START}{text}{END}" for text in demo_corpus().train["text"]]
    return taught(transformers.GPT2LMHeadModel(config), tokenizer, texts)


def taught(model, tokenizer, texts):
    """Train a language model briefly on some texts."""
    encoded = tokenizer(texts, padding=True, return_tensors="pt")
    optimiser = torch.optim.Adam(model.parameters(), 3e-3)
    for rows in torch.randint(len(encoded.input_ids), (300, 32)):
        ids, mask = encoded.input_ids[rows], encoded.attention_mask[rows]
        model(ids, attention_mask=mask, labels=ids.masked_fill(mask == 0, -100)).loss.backward()
        optimiser.step()
        optimiser.zero_grad()
    return model, tokenizer


def t5():
    """Make an untrained T5, which like the real one doesn't copy its input."""
    tokenizer = word_tokenizer(f"$A {END}")
    config = transformers.T5Config(
        vocab_size=len(tokenizer),
        d_model=WIDTH,
        d_kv=16,
        d_ff=64,
        num_layers=2,
        num_heads=2,
        pad_token_id=1,
        eos_token_id=2,
        decoder_start_token_id=1,
    )
    return transformers.T5ForConditionalGeneration(config), tokenizer


def gpt2():
    """Make an untrained GPT-2."""
    tokenizer = word_tokenizer("$A")
    config = transformers.GPT2Config(
        vocab_size=len(tokenizer),
        n_embd=32,
        n_layer=1,
        n_head=2,
        n_positions=128,
        bos_token_id=0,
        eos_token_id=2,
        initializer_range=0.2,
    )
    return transformers.GPT2LMHeadModel(config), tokenizer


# What each architecture does that GPT-2 doesn't, made strong enough to matter.
CAUSAL_ARCHITECTURES = {
    "gpt2": {},
    "phi": {},  # its output layer has a bias
    "granite": {"logits_scaling": 4.0},
    "gemma2": {"final_logit_softcapping": 2.0, "head_dim": 16, "sliding_window": 3},
    "mamba": {"state_size": 4},  # it caches a recurrent state
}


def causal(model_type, tokenizer, **settings):
    """Make an untrained causal language model of any architecture."""
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 2, "initializer_range": 0.2}
    tokens = {"vocab_size": len(tokenizer), "bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2}
    settings = sizes | tokens | CAUSAL_ARCHITECTURES.get(model_type, {}) | settings
    config = transformers.AutoConfig.for_model(model_type, **settings)
    model = transformers.AutoModelForCausalLM.from_config(config)
    if (bias := model.get_output_embeddings().bias) is not None:
        torch.nn.init.normal_(bias)
    return model, tokenizer


def classifier():
    """Train a classifier on the demo corpus. Like real ones, it has its own label names."""
    tokenizer, names = word_tokenizer(f"{START} $A {END}"), ["POSITIVE", "NEGATIVE"]
    config = transformers.DistilBertConfig(
        vocab_size=len(tokenizer),
        dim=32,
        hidden_dim=32,
        n_layers=1,
        n_heads=2,
        max_position_embeddings=80,
        pad_token_id=1,
        initializer_range=0.1,
        id2label=dict(enumerate(names)),
    )
    model, train = transformers.DistilBertForSequenceClassification(config), demo_corpus().train
    encoded = tokenizer(train["text"].tolist(), padding=True, return_tensors="pt")
    labels = torch.tensor([names.index(label.upper()) for label in train["label"]])
    optimiser = torch.optim.Adam(model.eval().parameters(), 5e-3)
    for rows in torch.randint(len(labels), (100, 32)):
        model(
            encoded.input_ids[rows], encoded.attention_mask[rows], labels=labels[rows]
        ).loss.backward()
        optimiser.step()
        optimiser.zero_grad()
    return model, tokenizer


def judge():
    """Make an untrained BERT."""
    tokenizer = word_tokenizer(f"{START} $A {END}")
    tokenizer.mask_token = UNKNOWN
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
    config = transformers.BertConfig(
        vocab_size=len(tokenizer), **sizes, num_attention_heads=2, pad_token_id=1
    )
    return transformers.BertForMaskedLM(config), tokenizer


def save(make, folder):
    """Save the model and tokenizer that `make` gives under a fixed seed. Returns the folder."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        for part in make():
            part.save_pretrained(folder)
    return str(folder)


def encoded(autoencoder, texts):
    """Return the texts' latents and their mask."""
    ids, mask = autoencoder.token_batch(texts)
    return autoencoder.encode(ids, mask), mask
