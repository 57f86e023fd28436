# What a paired corpus changes in the recipe for latent=sentence. It is no preset of its own.
vector_size: 48
writer_noise: 0.8
decoding: beam
