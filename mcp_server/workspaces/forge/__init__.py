"""Pull requests, through the user's own `gh` or `glab`. A *forge* is GitHub or GitLab."""
