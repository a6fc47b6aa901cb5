"""Each setting's type, default, range and help, from which flags, TOML keys and Params derive."""
