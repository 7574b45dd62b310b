"""Each kind of text encoder, tiny and random, against its own library's answer."""

import pytest
import tokenizers
import torch
import transformers

import etude
from etude.families.policy.text import embed_texts
from tests.families.policy.reach import train

SIZES = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1, "num_hidden_layers": 1}
WORDS = {"vocab_size": 8, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 7}
IDS = torch.tensor([[2, 3, 4]])


def saved(config, folder):
    words = {word: n for n, word in enumerate(["?", "<s>", "Go", "to", "it"])}
    split = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "?"))
    split.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=split, pad_token="?").save_pretrained(
        folder
    )
    model = transformers.AutoModel.from_config(config).eval()
    model.save_pretrained(folder)
    return model


@pytest.mark.parametrize("kind", ["mpnet", "modernbert", "bert"])
def test_an_encoder_gives_the_mean_of_its_tokens(kind, tmp_path):
    model = saved(transformers.AutoConfig.for_model(kind, **SIZES, **WORDS), tmp_path)

    expected = model(IDS).last_hidden_state.mean(dim=1)
    torch.testing.assert_close(embed_texts(str(tmp_path), ["Go to it"]), expected)


def test_siglip_gives_its_features_of_the_padded_text(tmp_path):
    text = SIZES | WORDS | {"max_position_embeddings": 6, "projection_size": 5}
    model = saved(transformers.SiglipConfig(text_config=text, vision_config=SIZES), tmp_path)

    expected = model.text_model(torch.tensor([[2, 3, 4, 0, 0, 0]])).pooler_output
    torch.testing.assert_close(embed_texts(str(tmp_path), ["Go to it"]), expected)


def test_a_model_that_reads_no_text_is_refused_before_the_skills_are_trained(reach_data, tmp_path):
    saved(transformers.ViTConfig(**SIZES), tmp_path / "vit")

    with pytest.raises(etude.EtudeError, match="Cannot load the text encoder"):
        train(reach_data, tmp_path / "run", text_encoder=str(tmp_path / "vit"))
    assert not (tmp_path / "run").exists()
