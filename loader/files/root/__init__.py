"""ROOT's TTree and RNTuple."""
