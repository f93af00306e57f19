"""The benchmark's models, written once for Keras 3 and tf_keras. This runs in the peers' environment."""


def small_cnn(keras):
    layers = keras.layers
    x = image = keras.Input((48, 48, 1))
    for convolution, filters in [(layers.Conv2D, 32), (layers.SeparableConv2D, 64), (layers.Conv2D, 128)]:
        x = layers.ReLU()(layers.BatchNormalization()(convolution(filters, 3, padding="same")(x)))
        x = layers.MaxPooling2D()(x) if filters < 128 else layers.GlobalAveragePooling2D()(x)
    return keras.Model(image, layers.Dense(10)(x))


def lstm(keras):
    layers = keras.layers
    sequence = keras.Input((200, 32))
    x = layers.Bidirectional(layers.LSTM(128, return_sequences=True))(sequence)
    return keras.Model(sequence, layers.LSTM(128)(x))


def mlp(keras):
    x = features = keras.Input((64,))
    for _ in range(2):
        x = keras.layers.Dense(128, activation="relu")(x)
    return keras.Model(features, keras.layers.Dense(10, activation="softmax")(x))


def unet(keras):
    layers = keras.layers

    def block(x, filters):
        for _ in range(2):
            x = layers.ReLU()(layers.BatchNormalization()(layers.Conv2D(filters, 3, padding="same")(x)))
        return x

    x = image = keras.Input((128, 128, 3))
    skips = []
    for filters in (32, 64, 128):
        skips.append(block(x, filters))
        x = layers.MaxPooling2D()(skips[-1])
    x = block(x, 256)
    for skip in reversed(skips):
        x = layers.Conv2DTranspose(skip.shape[-1], 2, strides=2)(x)
        x = block(layers.Concatenate()([x, skip]), skip.shape[-1])
    return keras.Model(image, layers.Conv2D(2, 1)(x))


def transformer(keras):
    layers = keras.layers
    x = sequence = keras.Input((128, 256))
    for _ in range(4):
        x = layers.LayerNormalization()(layers.Add()([x, layers.MultiHeadAttention(8, 32)(x, x)]))
        update = layers.Dense(256)(layers.Dense(1024, activation="relu")(x))
        x = layers.LayerNormalization()(layers.Add()([x, update]))
    return keras.Model(sequence, layers.Dense(10)(layers.GlobalAveragePooling1D()(x)))


def dilated(keras):
    layers = keras.layers
    sequence = keras.Input((2048, 8))
    x = layers.Conv1D(64, 1)(sequence)
    for level in range(8):
        update = layers.Conv1D(64, 3, dilation_rate=2**level, padding="causal", activation="relu")(x)
        x = layers.Add()([x, layers.Conv1D(64, 1)(update)])
    return keras.Model(sequence, layers.Conv1D(4, 1)(x))


def large(keras):
    """478 MB of weights, most of them in a Dense layer that a BatchNormalization follows."""
    layers = keras.layers
    x = image = keras.Input((64, 64, 3))
    for filters in (64, 128, 256, 512, 1024):
        for _ in range(2):
            x = layers.ReLU()(layers.BatchNormalization()(layers.Conv2D(filters, 3, padding="same")(x)))
        x = layers.MaxPooling2D()(x) if filters < 1024 else layers.Flatten()(x)
    x = layers.ReLU()(layers.BatchNormalization()(layers.Dense(4096)(x)))
    for _ in range(2):
        x = layers.Dense(4096, activation="relu")(x)
    return keras.Model(image, layers.Dense(10)(x))


def application(name):
    return lambda keras: getattr(keras.applications, name)(weights=None, classifier_activation=None)


MODELS = {
    "resnet50": application("ResNet50"),
    "mobilenet_v2": application("MobileNetV2"),
    "xception": application("Xception"),
    "lstm": lstm,
    "small_cnn": small_cnn,
    "mlp": mlp,
    "unet": unet,
    "transformer": transformer,
    "dilated": dilated,
    "large": large,
}
