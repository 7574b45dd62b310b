"""The reference implementations' weights and outputs, in the files that those programs write."""

import json
from dataclasses import dataclass
from functools import cache

import torch
import yaml
from safetensors.torch import load_file, save_file

from etude.nn.perceptual import Lpips

NAMES = ["taming_vqgan", "muse_vqgan", "diffusers_vqmodel", "iris_tokenizer"]


@dataclass
class Golden:
    name: str
    config: dict
    tensors: dict

    @classmethod
    def read(cls, shared, name):
        path = shared / "golden" / name
        config = json.loads(path.with_suffix(".json").read_text()).get("config")
        return cls(name, config, load_file(path.with_suffix(".safetensors")))

    def __getitem__(self, key):
        return self.tensors[key]

    @property
    def images(self):
        return self["in.image"].movedim(1, -1)

    @property
    def state(self):
        return {k[6:]: v for k, v in self.tensors.items() if k.startswith("state.")}

    def write(self, folder, state=None):
        state = self.state if state is None else state
        folder.mkdir()
        if self.name == "taming_vqgan":
            torch.save({"state_dict": state, "global_step": 7}, folder / "last.ckpt")
            (folder / "model.yaml").write_text(yaml.dump({"model": {"params": self.config}}))
        elif self.name == "iris_tokenizer":
            agent = {f"tokenizer.{name}": value for name, value in state.items()}
            torch.save(agent | {"actor_critic.conv1.weight": torch.ones(1)}, folder / "Pong.pt")
        elif self.name == "muse_vqgan":
            torch.save(state, folder / "pytorch_model.bin")
            (folder / "config.json").write_text(json.dumps(self.config))
        else:
            save_file(state, folder / "diffusion_pytorch_model.safetensors")
            (folder / "config.json").write_text(json.dumps(self.config))
        return folder


@cache
def synthetic_vgg():
    """The trunk that the golden files used in place of the trained VGG16."""

    def uniform(like, seed):
        index = torch.arange(like.numel())
        values = (31 * index * index + 7919 * index + 104729 * seed) % 65521
        return (2 * values.double() / 65521 - 1).view(like.shape)

    with torch.device("meta"):
        layers = Lpips().features
    trunk = {}
    for n, layer in enumerate(layers):
        if isinstance(layer, torch.nn.Conv2d):
            gain = (6 / (9 * layer.in_channels)) ** 0.5
            trunk[f"features.{n}.weight"] = (uniform(layer.weight, n) * gain).float()
            trunk[f"features.{n}.bias"] = (0.1 * uniform(layer.bias, n + 100)).float()
    return trunk


def lpips_state(shared, prefix):
    """LPIPS as taming-transformers and IRIS keep it in their checkpoints."""
    state = Golden.read(shared, "lpips_vgg").state
    for name, value in synthetic_vgg().items():
        _, n, leaf = name.split(".")
        state[f"net.slice{1 + sum(int(n) > pool for pool in (4, 9, 16, 23))}.{n}.{leaf}"] = value
    state |= {f"scaling_layer.{name}": torch.ones(1, 3, 1, 1) for name in ("shift", "scale")}
    return {prefix + name: value for name, value in state.items()}
