def test_a_daemon_stops_when_told_although_redis_is_frozen(serve, redis_server):
    daemon = serve(f'[redis]\nurl = "{redis_server.url}"\n[schedules.pulse]\nevery = "1s"')
    daemon.client.emit([{"type": "edit", "loop": "shop", "path": "cart.py"}])
    redis_server.freeze()
    daemon.stop()
    assert daemon.process.returncode == 0
    assert "Traceback" not in daemon.log.read_text()
