format: jb-book
root: book/chapters/findings
parts:
  - caption: The method
    chapters:
      - file: book/chapters/background
      - file: book/chapters/model
      - file: book/chapters/metrics
  - caption: The replication
    chapters:
      - file: book/chapters/replication
      - file: book/chapters/questions
  - caption: Beyond the thesis
    chapters:
      - file: book/chapters/flow
      - file: book/chapters/sentence
      - file: book/chapters/latents
      - file: book/chapters/recovery
      - file: book/chapters/speed
      - file: book/chapters/limits
  - caption: Appendix
    chapters:
      - file: book/chapters/appendix
      - file: book/chapters/gallery
      - file: book/chapters/plan
      - file: book/chapters/glossary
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
