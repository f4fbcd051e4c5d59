from pilotage.cli.main import main

main()
