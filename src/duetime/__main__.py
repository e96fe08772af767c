from duetime._cli.main import main

main()
