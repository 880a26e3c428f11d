site_name: Wingspan
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false
extra_css: [manual.css]
hooks: [docs/hooks.py]
exclude_docs: |
  hooks.py
  reference.py
  __pycache__/
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Start: index.md
  - Jobs:
      - tables.md
      - targets.md
      - text.md
      - images.md
      - sound.md
      - forecasting.md
      - recordings.md
      - streaming.md
      - report.md
      - explaining.md
      - python.md
      - deploying.md
      - serving.md
      - microcontrollers.md
      - drift.md
      - clusters.md
      - examples.md
  - Methods:
      - methods.md
      - search.md
      - scores.md
      - linear.md
      - networks.md
  - Reference:
      - commands.md
      - api.md
      - format.md
      - benchmarks.md
      - architecture.md
