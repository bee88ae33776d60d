"""The parts of `stepwell study`: its file, its checks, its folder and its runs."""
