"""Write model files of the current format version, with their outputs.

Run it once for each version. The files are never regenerated.
"""

import numpy as np

import fvrepro
from fvrepro import Channel, ChannelEncoder, make_classifier
from fvrepro.persistence.model_file import VERSION
from tests.persistence.test_model_file import CLASS_NAMES, make_small_classifier
from tests.persistence.test_released import RELEASED

demo = fvrepro.load_dataset("demo")
rows = np.flatnonzero(demo.train_labels < 4)[:50]
noise = np.random.default_rng(0).integers(256, size=(1, 48, 48, 3), dtype=np.uint8)
images, outputs = np.concatenate([demo.test_images[:3, ::2, ::2], noise]), {}
channel = Channel("ridges", 2, 4, 2, side=48, invariant=True, normalize_brightness=True)
models = {
    "paper": make_small_classifier("paper", encoder__patch_size=3),
    "fast": make_small_classifier("fast", image_size=(24, 40)),
    "texture": make_classifier("auto").set_params(encoder=[ChannelEncoder([channel])] * 2),
}
for recipe, model in models.items():
    model.fit(demo.train_images[rows, ::2, ::2], CLASS_NAMES[demo.train_labels[rows]])
    fvrepro.save_model(model, RELEASED / f"{recipe}-{VERSION}.fvr")
    outputs[recipe] = model.predict_proba(images)
    outputs[f"{recipe}-unfamiliar"] = model.flag_unfamiliar(images)
np.savez_compressed(RELEASED / f"model-{VERSION}-answers.npz", images=images, **outputs)
