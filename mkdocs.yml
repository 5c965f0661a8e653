site_name: nnpiv-core
exclude_docs: examples/plugin/
theme:
  name: material
  font: false
nav:
  - index.md
  - Guides:
      - tutorial.md
      - gallery.md
      - choosing.md
      - panels.md
      - Controls: controls.md
      - nested.md
      - inference.md
      - effects.md
      - diagnostics.md
      - backends.md
      - neural.md
      - scikit-learn.md
      - parallel.md
      - plugins.md
      - migration.md
  - Reference:
      - data.md
      - saving.md
      - maths.md
      - architecture.md
      - benchmarks.md
      - api.md
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            preload_modules: [nnpiv_plugins]
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            heading_level: 3
            merge_init_into_class: true
            docstring_options:
              warn_missing_types: false
              warn_unknown_params: false
