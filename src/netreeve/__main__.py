from netreeve.cli.main import main

main()
