from filterd.cli.main import main

main()
