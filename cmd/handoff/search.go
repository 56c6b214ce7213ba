package main

type searchCommand struct{}
