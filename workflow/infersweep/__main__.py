from infersweep.cli.main import main

main()
