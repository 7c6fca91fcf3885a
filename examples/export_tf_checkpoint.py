"""Writes a TensorFlow checkpoint's weights as an .npz file, for `train.init_from`.

Usage: export_tf_checkpoint.py CHECKPOINT OUT.npz

CHECKPOINT is a prefix such as model.ckpt-1000, or its folder. Run it where TensorFlow 1 or 2 is
installed. Partitioned variables come out whole.
"""

import sys

import numpy as np
import tensorflow as tf

# An ordinary saver keeps ElasticAverageOptimizer's center under this; the swapping saver does not.
CENTER = "global_center_variable/"


def export(checkpoint: str, path: str) -> None:
    reader = tf.train.load_checkpoint(checkpoint)
    types = reader.get_variable_to_dtype_map()
    names = [name for name in sorted(types) if types[name].is_floating]
    arrays = {name: reader.get_tensor(name) for name in names if not name.startswith(CENTER)}
    arrays.update(
        {name[len(CENTER) :]: reader.get_tensor(name) for name in names if name.startswith(CENTER)}
    )
    np.savez(path, **arrays)
    for name, values in arrays.items():
        print(name, list(values.shape))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    export(sys.argv[1], sys.argv[2])
