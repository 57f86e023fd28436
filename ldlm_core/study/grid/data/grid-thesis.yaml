# The 30 models of Dolman (2023), in the order of its Table A.2. See the manual's page on grids.
base:
  preset: thesis
  hold_out: false  # the thesis trains on all of E2E
  samples: 1000  # each of five seeds is scored at this n, which the thesis states, and at the 100 that its tables fit
  gaussian_floor: true  # what the frozen decoder writes with no denoiser
  device: cuda  # on a CPU a cell takes weeks
cells:
  sst-bart_small-384x10: {dataset: sst, encoder: bart_small, dim: 384, layers: 10}
  sst-bart_small-384x10-lora: {dataset: sst, encoder: bart_small, dim: 384, layers: 10, lora: true}
  sst-bart_small-512x10: {dataset: sst, encoder: bart_small, dim: 512, layers: 10}
  sst-bart_small-512x10-lora: {dataset: sst, encoder: bart_small, dim: 512, layers: 10, lora: true}
  sst-bart_small-512x11: {dataset: sst, encoder: bart_small, dim: 512, layers: 11}
  sst-bart_small-512x11-lora: {dataset: sst, encoder: bart_small, dim: 512, layers: 11, lora: true}
  sst-bart_small-640x10: {dataset: sst, encoder: bart_small, dim: 640, layers: 10}
  sst-bart_small-640x10-lora: {dataset: sst, encoder: bart_small, dim: 640, layers: 10, lora: true}
  sst-bart_base-384x10: {dataset: sst, encoder: bart_base, dim: 384, layers: 10}
  sst-bart_base-384x10-lora: {dataset: sst, encoder: bart_base, dim: 384, layers: 10, lora: true}
  sst-bart_base-512x10: {dataset: sst, encoder: bart_base, dim: 512, layers: 10}
  sst-bart_base-512x10-lora: {dataset: sst, encoder: bart_base, dim: 512, layers: 10, lora: true}
  sst-bart_base-512x11: {dataset: sst, encoder: bart_base, dim: 512, layers: 11}
  sst-bart_base-512x11-lora: {dataset: sst, encoder: bart_base, dim: 512, layers: 11, lora: true}
  sst-bart_base-640x10: {dataset: sst, encoder: bart_base, dim: 640, layers: 10}
  sst-bart_base-640x10-lora: {dataset: sst, encoder: bart_base, dim: 640, layers: 10, lora: true}
  sst-t5_small-512x10: {dataset: sst, encoder: t5_small, dim: 512, layers: 10}
  sst-t5_small-512x10-lora: {dataset: sst, encoder: t5_small, dim: 512, layers: 10, lora: true}
  e2e-bart_small-384x10: {dataset: e2e, encoder: bart_small, dim: 384, layers: 10}
  e2e-bart_small-384x10-lora: {dataset: e2e, encoder: bart_small, dim: 384, layers: 10, lora: true}
  e2e-bart_small-512x10: {dataset: e2e, encoder: bart_small, dim: 512, layers: 10}
  e2e-bart_small-512x10-lora: {dataset: e2e, encoder: bart_small, dim: 512, layers: 10, lora: true}
  e2e-bart_small-640x11: {dataset: e2e, encoder: bart_small, dim: 640, layers: 11}
  e2e-bart_small-640x11-lora: {dataset: e2e, encoder: bart_small, dim: 640, layers: 11, lora: true}
  e2e-bart_base-384x10: {dataset: e2e, encoder: bart_base, dim: 384, layers: 10}
  e2e-bart_base-384x10-lora: {dataset: e2e, encoder: bart_base, dim: 384, layers: 10, lora: true}
  e2e-bart_base-512x10: {dataset: e2e, encoder: bart_base, dim: 512, layers: 10}
  e2e-bart_base-512x10-lora: {dataset: e2e, encoder: bart_base, dim: 512, layers: 10, lora: true}
  e2e-t5_small-512x10: {dataset: e2e, encoder: t5_small, dim: 512, layers: 10}
  e2e-t5_small-512x10-lora: {dataset: e2e, encoder: t5_small, dim: 512, layers: 10, lora: true}
