@echo off
echo warplab needs Linux. On Windows, run "wsl --install" and use ./run inside WSL 2, or use Colab. 1>&2
exit /b 1
