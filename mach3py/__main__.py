from mach3py.cli.main import main

main()
