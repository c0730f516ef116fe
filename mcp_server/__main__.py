from mcp_server.cli.main import main

main()
