import torch
from transformers import AutoModelForMaskedLM, AutoTokenizer

from ldlm_core.models.pretrained import find_model
from ldlm_core.models.vocabulary import Vocabulary
from ldlm_core.models.words.embeddings import masked_model_backbone


def test_the_words_start_from_an_untied_output_layer(tiny, tmp_path):
    model = AutoModelForMaskedLM.from_pretrained(tiny["judge"], tie_word_embeddings=False)
    torch.nn.init.normal_(own := model.get_output_embeddings().weight)
    model.save_pretrained(tmp_path)
    (tokenizer := AutoTokenizer.from_pretrained(tiny["judge"])).save_pretrained(tmp_path)
    vocabulary = Vocabulary((" <rare>", " film"), (1, 1))
    backbone = masked_model_backbone(find_model("encoder", str(tmp_path)), vocabulary, 0)
    ids = tokenizer(" film", add_special_tokens=False)["input_ids"]
    torch.testing.assert_close(backbone.first_weights(None)[2][1], own[ids].mean(0).detach())
