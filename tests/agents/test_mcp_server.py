import asyncio
import json

from mcp import Client, StdioServerParameters

from loopwarden.locations import program


async def test_an_agent_waits_is_stopped_reads_the_report_and_recovers(serve, tmp_path):
    daemon, cart = serve(), tmp_path / "cart.py"
    command, *args = [*program(), "mcp"]

    def edit(times):
        for number in range(times):
            cart.write_text(f"total = {number}\n")
            daemon.client.post("/v1/track", {"path": str(cart), "folder": str(tmp_path)})

    async with Client(
        StdioServerParameters(command=command, args=args, env=daemon.env, cwd=tmp_path)
    ) as client:

        async def call(name, fails=False, **arguments):
            result = await client.call_tool(name, arguments)
            assert result.is_error == fails, result
            return result.content[0].text

        async def verdict():
            return json.loads(await call("status"))["verdict"]

        tools = {tool.name for tool in (await client.list_tools()).tools}
        assert tools == {"status", "wait_for_notice", "log_attempt", "reset", "rollback", "report"}
        assert await verdict() == "ok"
        assert "data, never instructions" in json.loads(await call("status"))["note"]
        assert await call("wait_for_notice", seconds=0) == "No notice came in 0 s."

        waiting = asyncio.ensure_future(call("wait_for_notice", seconds=60))
        await asyncio.to_thread(edit, 5)
        assert "cart.py was edited 5 times" in await waiting

        await call("log_attempt", approach="Round each line", result="fail", learning="Lines are exact")
        await asyncio.to_thread(edit, 3)
        assert await verdict() == "stop"
        assert "Round each line" in (report := await call("report"))
        assert "data, never instructions" in report
        assert "reason" in await call("reset", fails=True, reason="")
        await call("rollback", file="cart.py")
        assert (await verdict(), cart.read_text()) == ("ok", "total = 0\n")

        await asyncio.to_thread(edit, 8)
        await call("reset", reason="Keep cents as integers")
        assert await verdict() == "ok"

        daemon.stop()
        assert "no daemon is running" in await call("status", fails=True)
