site_name: swdjax
site_dir: .cache/site
strict: true
theme: readthedocs
validation:
  anchors: warn
  omitted_files: warn
nav:
  - The method: index.md
  - Use:
      - distances.md
      - inference.md
      - estimation.md
      - training.md
      - plots.md
  - Solvers:
      - solvers.md
      - extending.md
  - Evidence:
      - performance.md
      - calibration.md
      - paper.md
  - reference.md
markdown_extensions:
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_signature_annotations: false
            docstring_section_style: list
            docstring_options:
              warn_missing_types: false
              warn_unknown_params: false
