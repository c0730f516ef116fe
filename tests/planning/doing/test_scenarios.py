from tests.planning.doing.scenarios import Scenarios


class TestUnderTheApiRunner(Scenarios):
    pass
