"""For TensorFlow 1: trains under ElasticAverageOptimizer, saves, prints the center's loss."""

import struct

import numpy as np
import tensorflow as tf

random = np.random.RandomState(1)
pixels = random.randint(0, 256, (40, 6, 5, 2)).astype(np.uint8)
labels = random.randint(0, 4, 40).astype(np.uint8)
with open("images", "wb") as file:
    file.write(struct.pack(">5I", 0x804, *pixels.shape) + pixels.tobytes())
with open("labels", "wb") as file:
    file.write(struct.pack(">2I", 0x801, 40) + labels.tobytes())

getter = tf.contrib.opt.ElasticAverageCustomGetter("/cpu:0")
step = tf.train.get_or_create_global_step()
with tf.variable_scope("", custom_getter=getter):
    images = tf.constant(pixels / 255, tf.float32)
    hidden = tf.layers.conv2d(images, 3, (2, 3), activation=tf.nn.relu, name="conv2d")
    logits = tf.layers.dense(tf.layers.flatten(hidden), 4, name="dense")
loss = tf.losses.sparse_softmax_cross_entropy(labels.astype(np.int32), logits)
optimizer = tf.contrib.opt.ElasticAverageOptimizer(tf.train.AdagradOptimizer(0.2), 1, getter, 2)
train = optimizer.apply_gradients(optimizer.compute_gradients(loss), step)
ordinary, swapping = tf.train.Saver(), optimizer.swapping_saver()

with tf.Session() as session:
    session.run([tf.global_variables_initializer(), tf.local_variables_initializer()])
    session.run(optimizer.get_init_op(0))
    for _ in range(30):
        session.run(train)
    ordinary.save(session, "ordinary/model.ckpt")
    swapping.save(session, "swapping/model.ckpt")
    session.run([local.assign(center) for local, center in getter._global_map.items()])
    print(session.run(loss))
