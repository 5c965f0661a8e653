"""What the `lightgbm` and `xgboost` backends share. It is no backend itself."""
