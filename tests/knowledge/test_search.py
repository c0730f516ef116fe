def test_smoke(publish, found, me, client):
    a = publish("redis timeout on deploy")
    b = publish("上线之后页面出现白屏")
    assert found("why redis timeout yesterday") == [a]
    assert found("白屏") == [b]
    print(
        client.call("knowledge.search", query="redis"),
        client.call("knowledge.list"),
        client.call("knowledge.get", id=a),
    )
    me.call("knowledge.delete", id=a)
    print(me.call("knowledge.inbox"), me.call("knowledge.stale"))
