import pytest

on_both_forges = pytest.mark.parametrize("forge", ["GitHub", "GitLab"], indirect=True)
