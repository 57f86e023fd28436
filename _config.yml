title: Latent diffusion language models
author: the project's developers
copyright: "2026"
only_build_toc_files: true
# The folders, or the build stalls in them; and the script of each paired notebook.
exclude_patterns: [.venv, .git, .*_cache, .hypothesis, _build, runs, notebooks, tests, ldlm_core, book/results, book/helpers, "**.py"]
bibtex_bibfiles: [book/references.bib]

execute:
  timeout: 120
  stderr_output: error

parse:
  myst_enable_extensions: [colon_fence, dollarmath]

latex:
  use_jupyterbook_latex: false  # its extension would keep chapters from running at once

launch_buttons:
  binderhub_url: ""
  colab_url: ""

sphinx:
  local_extensions:
    numbered_search: book/_extensions
    own_conclusions: book/_extensions
    parallel_reading: book/_extensions
  config:
    # Listed in full to leave out Thebe, which points to the network and breaks every page's script.
    extensions:
      - jupyter_book
      - myst_nb
      - numbered_search
      - own_conclusions
      - parallel_reading
      - sphinx-mathjax-offline
      - sphinx_book_theme
      - sphinx_comments
      - sphinx_copybutton
      - sphinx_external_toc
      - sphinxcontrib.bibtex
    bibtex_reference_style: author_year
    bibtex_default_style: plain
    html_static_path: [book/_static]
    html_css_files: [book.css]
    html_js_files: [book.js]
    html_show_copyright: false
    html_theme_options:
      use_download_button: false
      logo: {text: Latent diffusion language models}
    numfig: false
    myst_heading_anchors: 3
    myst_dmath_allow_digits: false
    myst_dmath_allow_space: false
    nb_execution_show_tb: true
    nb_execution_mode: inline  # so that the prose can hold computed numbers
    nb_eval_name_regex: .+
    nb_code_prompt_show: Show the code
    nb_code_prompt_hide: Hide the code
