package main

type eraseCommand struct{}
