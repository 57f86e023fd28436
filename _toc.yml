format: jb-book
root: book/chapters/findings
parts:
  - caption: The method
    chapters:
      - file: book/chapters/background
      - file: book/chapters/model
      - file: book/chapters/metrics
      - file: book/chapters/seeing
  - caption: The thesis's questions
    chapters:
      - file: book/chapters/comparing
      - file: book/chapters/size
      - file: book/chapters/lora
      - file: book/chapters/encoder
      - file: book/chapters/control
      - file: book/chapters/inference
  - caption: Past the thesis
    chapters:
      - file: book/chapters/tuned
      - file: book/chapters/flow
      - file: book/chapters/sentence
      - file: book/chapters/latents
      - file: book/chapters/pairs
      - file: book/chapters/recovery
      - file: book/chapters/limits
  - caption: Appendix
    chapters:
      - file: book/chapters/glossary
      - file: book/chapters/appendix
      - file: book/chapters/gallery
      - file: book/chapters/plan
      - file: book/chapters/speed
      - file: book/chapters/bibliography
  - caption: Manual
    chapters:
      - file: book/manual/install
      - file: book/manual/tutorial
      - file: book/manual/commands
      - file: book/manual/parameters
      - file: book/manual/own-data
      - file: book/manual/control
      - file: book/manual/pairs
      - file: book/manual/scoring
      - file: book/manual/sharing
      - file: book/manual/gpu
      - file: book/manual/grids
      - file: book/manual/notebooks
      - file: book/manual/api
      - file: book/manual/extending
      - file: book/manual/code
