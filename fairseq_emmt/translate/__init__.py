"""Text in, text out. Only the engines that need torch import it, and they are loaded on demand."""
