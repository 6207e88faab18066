from loopwarden.cli.main import main

main()
