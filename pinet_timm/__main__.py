from pinet_timm.cli import main

if __name__ == "__main__":
    main()
