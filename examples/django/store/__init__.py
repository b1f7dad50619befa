"""The app whose table is watched."""
