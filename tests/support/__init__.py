"""What the tests share: repositories, clients, processes and a scripted model."""
